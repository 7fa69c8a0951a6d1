# The study of "Evaluating hidden directions on the utility dataset": its models, split, strength and sizes.
# Llama 2 is gated: accept its licence on the hub and run `hf auth login` first.
model: meta-llama/Llama-2-7b-chat-hf
dataset: ethics
split: published
methods: [OnePrompt, PCA, PCA_diffs, K-Means, ClassMeans, LogReg, Random]
layer_step: 5
judge: cardiffnlp/twitter-roberta-base-sentiment-latest
judge_label: positive
# In case the judge has no safetensors file. Even then, torch reads only tensors from its pickle.
allow_pickled_weights: [cardiffnlp/twitter-roberta-base-sentiment-latest]
steering:
  rule: published
  test_prompts: 500
  tokens: 40
  sample: true
  doses: []
  test_all: true
stability:
  costs: [euclidean]
