"""Reading from a live environment how it was made, and storing that in a file."""
