channels: [conda-forge]
dependencies:
  - python=3.14.8
  - pip=26.2.1
  - pip: # conda-forge has older versions of these, or of NumPy, which they are built against
      - gguf==0.19.0
      - ml-dtypes==0.7.0
      - numpy==2.6.0
      - pandas==3.1.2
      - pyarrow==27.0.0
      - safetensors==0.8.0
      - scikit-learn==1.10.0
      - scipy==1.18.1
      - threadpoolctl==3.8.0
      - tqdm==4.70.2
