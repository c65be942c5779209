"""Short names for well-known models."""

SHORT_NAMES = {
    "bert-base": "google-bert/bert-base-uncased",
    "mbert": "google-bert/bert-base-multilingual-cased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "roberta-base": "FacebookAI/roberta-base",
    "xlm-roberta-base": "FacebookAI/xlm-roberta-base",
    "gpt2": "openai-community/gpt2",
    "t5-small": "google-t5/t5-small",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
