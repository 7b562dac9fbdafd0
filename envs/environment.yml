# Python and the build tools, for a machine that lacks them. The packages come from the one script:
#
#   conda env create -f envs/environment.yml
#   conda run --live-stream -n hpcrec make install
#
# It has no MPI, which would shadow a cluster's.
name: hpcrec
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - cxx-compiler
  - gxx=13 # The newest that the nvcc of CUDA 12.6 accepts.
  - make
