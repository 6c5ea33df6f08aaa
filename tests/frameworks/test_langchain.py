import openai
import pytest
from cases import (
    ADA,
    DOCUMENTS,
    PERSON_TEXT,
    QUERY,
    QUESTION,
    TOO_LONG,
    WEATHER_QUESTION,
    Person,
    get_weather,
    nearest,
)
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_cohere import CohereRerank
from langchain_core.documents import Document
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAIEmbeddings


@pytest.fixture
def chat(url, key):
    return ChatOpenAI(model="chat", base_url=f"{url}/v1", api_key=key)


def test_chat(chat):
    first = HumanMessage("My name is Ada.", name="ada")
    reply = chat.invoke([first, chat.invoke([first]), HumanMessage(QUESTION)])
    assert "Paris" in reply.content and reply.response_metadata["finish_reason"] == "stop"


def test_streaming(chat):
    pieces = [chunk.content for chunk in chat.stream(QUESTION)]
    assert len(pieces) > 1 and "".join(pieces) == chat.invoke(QUESTION).content


def test_a_tool_call_and_its_result(chat):
    weather, messages = tool(get_weather), [HumanMessage(WEATHER_QUESTION)]
    asked = chat.bind_tools([weather], tool_choice="any").invoke(messages)
    (call,) = asked.tool_calls
    assert (call["name"], call["args"]) == ("get_weather", {"city": "Paris"})
    assert (
        "17" in chat.bind_tools([weather]).invoke([*messages, asked, weather.invoke(call)]).content
    )


def test_a_streamed_tool_call(chat):
    first, *rest = chat.bind_tools([get_weather], tool_choice="get_weather").stream(
        WEATHER_QUESTION
    )
    (call,) = sum(rest, first).tool_calls
    assert (call["name"], call["args"]) == ("get_weather", {"city": "Paris"}) and call["id"]


def test_an_agent_runs_its_tool(chat):
    @wrap_model_call
    def require_a_first_call(request, handler):
        return handler(request if request.messages[1:] else request.override(tool_choice="any"))

    agent = create_agent(chat, [get_weather], middleware=[require_a_first_call])
    state = agent.invoke({"messages": [HumanMessage(WEATHER_QUESTION)]}, {"recursion_limit": 6})
    assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "ai"]
    assert "17" in state["messages"][-1].content


@pytest.mark.parametrize("how", [{}, {"method": "function_calling"}], ids=["default", "by a tool"])
def test_structured_output(chat, how):
    assert chat.with_structured_output(Person, **how).invoke(PERSON_TEXT) == ADA


def test_a_context_overflow_is_recognized(chat):
    with pytest.raises(ContextOverflowError):
        chat.invoke(TOO_LONG)


def test_embeddings(url, key):
    embeddings = OpenAIEmbeddings(
        model="embed", base_url=f"{url}/v1", api_key=key, check_embedding_ctx_length=False
    )
    assert nearest(embeddings.embed_query(QUERY), embeddings.embed_documents(DOCUMENTS)) == 1


def test_embeddings_of_tiktokens_ids_are_refused_with_the_remedy(url, key):
    embeddings = OpenAIEmbeddings(model="embed", base_url=f"{url}/v1", api_key=key)
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        embeddings.embed_documents(DOCUMENTS)


def test_reranking(url, key):
    reranker = CohereRerank(model="rerank", base_url=url, cohere_api_key=key)
    best, *_ = reranker.compress_documents([*map(Document, DOCUMENTS)], QUERY)
    assert best.page_content == DOCUMENTS[1] and best.metadata["relevance_score"] > 0.9
