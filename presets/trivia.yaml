# Language-model stability on real questions: OpenTriviaQA's geography set (CC BY-SA 4.0).
# ./run llm --configfile presets/trivia.yaml
questions: trivia
llm_models:
  - HuggingFaceTB/SmolLM2-135M-Instruct
  - HuggingFaceTB/SmolLM2-360M-Instruct
  - HuggingFaceTB/SmolLM2-1.7B-Instruct
  - openai-community/gpt2
llm:
  max_questions: 100 # so that a CPU finishes in minutes; null for all
