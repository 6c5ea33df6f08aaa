"""The bytes of requests that are being received, and have yet to reach a model's queue."""


class Intake:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
