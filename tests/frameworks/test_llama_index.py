import pytest
from cases import (
    ADA,
    DOCUMENTS,
    PERSON_TEXT,
    QUERY,
    QUESTION,
    WEATHER_QUESTION,
    Person,
    get_weather,
)
from llama_index.core import Document, PromptTemplate, VectorStoreIndex
from llama_index.core.llms import ChatMessage
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import FunctionTool
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.llms.openai_like import OpenAILike
from llama_index.postprocessor.cohere_rerank import CohereRerank


@pytest.fixture
def llm(url, key):
    """It must be told what the model can do. It always samples, so the seed is fixed."""
    return OpenAILike(
        model="chat",
        api_base=f"{url}/v1",
        api_key=key,
        is_chat_model=True,
        is_function_calling_model=True,
        additional_kwargs={"seed": 0},
    )


def test_chat(llm):
    assert "Paris" in llm.chat([ChatMessage(QUESTION)]).message.content


def test_streaming(llm):
    pieces = [each.delta for each in llm.stream_chat([ChatMessage(QUESTION)])]
    assert len(pieces) > 1 and "".join(pieces) == llm.chat([ChatMessage(QUESTION)]).message.content


def test_a_tool_call_and_its_result(llm):
    tools, question = [FunctionTool.from_defaults(get_weather)], ChatMessage(WEATHER_QUESTION)
    asked = llm.chat_with_tools(tools, question, tool_required=True)
    (call,) = llm.get_tool_calls_from_response(asked)
    assert (call.tool_name, call.tool_kwargs) == ("get_weather", {"city": "Paris"})
    result = ChatMessage(
        get_weather(**call.tool_kwargs),
        role="tool",
        additional_kwargs={"tool_call_id": call.tool_id},
    )
    reply = llm.chat_with_tools(tools, chat_history=[question, asked.message, result])
    assert "17" in reply.message.content


@pytest.mark.parametrize("by_schema", [False, True], ids=["default", "by response_format"])
def test_structured_output(llm, by_schema):
    llm.should_use_structured_outputs = by_schema
    assert llm.structured_predict(Person, PromptTemplate(PERSON_TEXT)) == ADA


def test_embeddings_find_a_document(url, key):
    embedding = OpenAILikeEmbedding(model_name="embed", api_base=f"{url}/v1", api_key=key)
    documents = [Document(text=each) for each in DOCUMENTS]
    index = VectorStoreIndex.from_documents(documents, embed_model=embedding)
    assert index.as_retriever().retrieve(QUERY)[0].text == DOCUMENTS[1]


def test_reranking(url, key):
    nodes = [NodeWithScore(node=TextNode(text=each)) for each in DOCUMENTS]
    reranker = CohereRerank(model="rerank", base_url=url, api_key=key)
    best, _ = reranker.postprocess_nodes(nodes, query_str=QUERY)
    assert best.text == DOCUMENTS[1] and best.score > 0.9
