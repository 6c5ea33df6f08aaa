"""A body for each route. None names a model, so each can be sent as it is to a server of one."""

from typing import Any

_PROMPT = "translate English to German: The house is wonderful."
_SILENT_WAV = "UklGRigAAABXQVZFZm10IBAAAAABAAEAgD4AAAB9AAACABAAZGF0YQQAAAAAAAAA"
_RANKING = {
    "query": "When does the ferry leave?",
    "documents": ["The museum opens at ten.", "The ferry leaves at noon."],
    "top_n": 1,
}

EXAMPLES: dict[str, dict[str, Any]] = {
    "/v1/chat/completions": {
        "messages": [{"role": "user", "content": "Name three rivers."}],
        "max_tokens": 32,
    },
    "/v1/completions": {"prompt": _PROMPT, "max_tokens": 32},
    "/v1/embeddings": {"input": ["The ferry leaves at noon."]},
    "/v1/audio/transcriptions": {"file": "@talk.flac", "response_format": "srt"},
    "/v1/audio/translations": {"file": "@talk.flac"},
    "/v1/rerank": _RANKING,
    "/v2/rerank": _RANKING,
    "/api/generate": {
        "prompts": [{"text": _PROMPT}],
        "options": {"max_tokens": 32, "num_beams": 4},
    },
    "/api/translate": {"text": "Good morning. The ferry leaves at noon.", "target": "de"},
    "/api/transcribe": {"audio": _SILENT_WAV, "language": "en"},
    "/api/score": {"inputs": [{"prompt": {"text": _PROMPT}, "target": "Das Haus ist wunderbar."}]},
    "/api/attention": {"prompt": {"text": _PROMPT}, "layers": [-1], "heads": [0]},
    "/api/embed": {"texts": ["The ferry leaves at noon.", "The boat departs at twelve."]},
    "/api/classify": {"inputs": [{"text": "A wonderful film."}]},
    "/api/rerank": _RANKING,
    "/api/tag": {"texts": ["Ada flew from Oslo to Bergen."]},
    "/api/answer": {"question": "Where did Ada fly?", "context": "Ada flew to Bergen on Monday."},
    "/api/fill_mask": {"text": "Paris is in [MASK].", "top_k": 3},
    "/api/tokenize": {"prompts": [{"text": "The house is wonderful."}]},
}
