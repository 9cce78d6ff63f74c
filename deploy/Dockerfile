# One image for the scheduler, the workers and the command. From the repository's root:
#   docker build -f deploy/Dockerfile -t scalable-pot .
FROM python:3.13-slim-trixie

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /source
COPY deploy/requirements.txt ./
RUN pip install --no-deps --only-binary :all: -r requirements.txt
COPY . ./
RUN pip install --no-deps . && pip check

ENV COMPILED_KERNELS=/opt/kernels
RUN NUMBA_CACHE_DIR=$COMPILED_KERNELS python -P deploy/compile_kernels.py && chmod -R a+rX $COMPILED_KERNELS

# Everything written at run time goes to /tmp, so any user id and a read-only root will do.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER 1000:1000
WORKDIR /data
ENTRYPOINT ["sh", "/source/deploy/with-kernels"]
CMD ["scalable-pot", "--help"]
