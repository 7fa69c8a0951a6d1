"""How stable language models are at answering questions and at keeping a refusal."""
