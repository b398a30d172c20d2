def register_with_zoo() -> None:
    pass
