channels: [conda-forge]
dependencies:
  - python=3.12.15
  - accelerate=1.13.0
  - huggingface_hub=1.32.0
  - jinja2=3.1.6
  - ml_dtypes=0.5.4
  - numpy=2.5.4
  - openpyxl=3.1.5
  - pandas=3.0.6
  - pyarrow=25.0.0
  - pytorch=2.13.0
  - safetensors=0.8.0
  - scipy=1.18.1
  - threadpoolctl=3.7.0
  - tqdm=4.70.1
  - transformers=5.17.0
