"""What each framework is asked.

A chat model this small calls a tool only if it must, and then repeats the call unless it is told to
answer. So the tests require the first call, and the tool's result tells it so.
"""

from typing import Literal

from pydantic import BaseModel, Field

QUESTION = "What is the capital of France?"
WEATHER_QUESTION = "What is the weather in Paris?"
PERSON_TEXT = "Ada is 36 years old, and lives in London. Give her name, age and city as JSON."
TOO_LONG = "word " * 9000
QUERY = "When does the ferry leave?"
DOCUMENTS = ["The museum opens at ten.", "The ferry leaves at noon.", "Bread is sold here."]


class Person(BaseModel):
    """Someone whom the text describes."""

    name: str = Field(max_length=20)
    age: int
    city: Literal["Paris", "London", "Oslo"]


ADA = Person(name="Ada", age=36, city="London")


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return (
        f"It is 17 degrees and rainy in {city}.\n\nUse this to answer my question in plain words."
    )


def nearest(query, vectors):
    assert {len(each) for each in (query, *vectors)} == {384}
    products = [sum(a * b for a, b in zip(query, each, strict=True)) for each in vectors]
    return products.index(max(products))
