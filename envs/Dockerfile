# From the repository's folder:
#
#   docker build -f envs/Dockerfile -t hpcrec .
#   docker build -f envs/Dockerfile -t hpcrec --build-arg BASE=nvidia/cuda:12.6.3-devel-ubuntu24.04 .
#   docker build -f envs/Dockerfile -t hpcrec-cpu --build-arg BASE=debian:12-slim --build-arg DEVICE=cpu .
ARG BASE=nvidia/cuda:13.0.1-devel-ubuntu24.04
FROM ${BASE}
ARG DEVICE=cuda

COPY envs /opt/hpcrec/envs
COPY hpcrec /opt/hpcrec/hpcrec
COPY slurm /opt/hpcrec/slurm
COPY wrappers /opt/hpcrec/wrappers
COPY README.md pyproject.toml setup.cfg /opt/hpcrec/
RUN /opt/hpcrec/envs/install_in_image.sh "${DEVICE}"

# Only the driver's folders: the toolkit's libraries must not shadow torch's.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64
ENV PATH=/opt/hpcrec/.venv/bin:${PATH}
CMD ["hpcrec", "--help"]
