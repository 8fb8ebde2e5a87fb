# One image serves as server, worker and command line.
FROM python:3.15-slim
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /source

# The libraries have a layer of their own, so that a change to the source rebuilds in seconds.
COPY pyproject.toml ./
RUN python -c "import tomllib; \
print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    >requirements.txt && pip install -r requirements.txt

COPY . ./
# A named volume takes its owner from the image's folder.
RUN pip install --no-deps . \
    && useradd --uid 1000 --create-home manyclass \
    && install -d -o manyclass -m 700 /state /token /cache \
    && install -d /data

USER 1000
WORKDIR /home/manyclass
ENV NUMBA_CACHE_DIR=/cache MANYCLASS_STATE=/state
ENTRYPOINT ["manyclass"]
