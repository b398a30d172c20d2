from sb3_banana.cli import main

if __name__ == "__main__":
    main(prog_name="python -m sb3_banana")
