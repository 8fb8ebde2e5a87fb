# One image serves as server, worker and command line.
FROM python:3.15-slim
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /source

# The libraries have a layer of their own, so that a change to the source rebuilds in seconds.
# EXTRAS=encoders is for an image that encodes or serves; a server and its workers need none.
ARG EXTRAS=
COPY pyproject.toml ./
RUN python -c "import sys, tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = [project['optional-dependencies'][name] for name in sys.argv[1:]]; \
print(*sum(extras, project['dependencies']), sep='\n')" $EXTRAS \
    >requirements.txt && pip install -r requirements.txt

COPY . ./
# A named volume takes its owner from the image's folder.
RUN pip install --no-deps . \
    && useradd --uid 1000 --create-home manyclass \
    && install -d -o manyclass -m 700 /state /token /cache \
    && install -d /data

USER 1000
WORKDIR /home/manyclass
ENV NUMBA_CACHE_DIR=/cache XDG_CACHE_HOME=/cache MANYCLASS_STATE=/state
ENTRYPOINT ["manyclass"]
