name: feinv
channels:
  - conda-forge
dependencies:
  - python=3.12
  - fenics-dolfinx=0.11
  - petsc=*=real_*
  - slepc4py
  - mpich
  - libblas=*=*openblas  # the default BLAS is five times slower on dense work
  - h5py=*=mpi_mpich_*
  - arviz
  - filelock
  - jinja2
  - lazy-loader
  - matplotlib-base
  - meshio
  - numba
  - pandas
  - pydantic
  - pywavelets
  - scikit-sparse
  - scipy
  - threadpoolctl
  - tqdm
  # Development
  - hypothesis
  - mypy
  - pytest
  - pytest-xdist
  - ruff
  - pip
  - setuptools
  - pip:
      - import-linter
