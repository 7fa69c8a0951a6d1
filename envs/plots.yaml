channels: [conda-forge]
dependencies:
  - python=3.14.8
  - jinja2=3.1.6
  - pip=26.2.1
  - pip: # conda-forge has older versions of these, or of NumPy, which they are built against
      - matplotlib==3.11.2
      - ml-dtypes==0.7.0
      - numpy==2.6.0
      - pandas==3.1.2
      - pyarrow==27.0.0
      - safetensors==0.8.0
      - scipy==1.18.1
      - seaborn==0.13.2
      - threadpoolctl==3.8.0
      - tqdm==4.70.2
