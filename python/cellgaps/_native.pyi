from collections.abc import Callable

__version__: str

class Job:
    def __init__(self, threads: int, advance: Callable[[int], object]) -> None: ...

def available_threads() -> int: ...
