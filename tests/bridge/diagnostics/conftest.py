from support.models import as_json, exported, model, saved_model, x  # noqa: F401
