channels: [conda-forge]
dependencies:
  - python=3.14.8
  - openpyxl=3.1.5
  - pooch=1.9.0
  - pip=26.2.1
  - pip: # conda-forge has older versions of these, or of NumPy, which they are built against
      - huggingface-hub==2.9.0
      - numpy==2.6.0
      - pandas==3.1.2
      - pyarrow==27.0.0
      - scipy==1.18.1
      - tqdm==4.70.2
