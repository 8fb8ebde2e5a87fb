# docker compose up --scale worker=4        then        docker compose exec server manyclass demo
# docs/cluster.md explains the rest.
name: manyclass

x-build: &build
  context: .
  args: { EXTRAS: "${MANYCLASS_EXTRAS:-}" }

x-common: &common
  image: manyclass:local
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  server:
    <<: *common
    build: *build
    pull_policy: build
    # Without TLS, on Compose's private network. The host sees the ports on its loopback alone.
    command: server --grpc 0.0.0.0:50051 --insecure --allow-host server
    # The same HTTP address inside as outside, so that the links printed here open on the host.
    environment:
      MANYCLASS_HTTP: 0.0.0.0:${MANYCLASS_HTTP_PORT:-8080}
      MANYCLASS_SERVER: 127.0.0.1:50051
      MANYCLASS_TOKEN_FILE: /token/token
    ports:
      - 127.0.0.1:${MANYCLASS_GRPC_PORT:-50051}:50051
      - 127.0.0.1:${MANYCLASS_HTTP_PORT:-8080}:${MANYCLASS_HTTP_PORT:-8080}
    volumes: ["state:/state", "token:/token", "cache:/cache"]
    restart: unless-stopped
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from http.client import HTTPConnection as C;
          c = C('127.0.0.1', ${MANYCLASS_HTTP_PORT:-8080});
          c.request('GET', '/healthz'); exit(c.getresponse().status != 200)
      interval: 3s
      timeout: 10s
      start_period: 60s

  worker:
    <<: *common
    pull_policy: never # The server's build makes the image.
    command: worker --data /data --heartbeat-file /tmp/heartbeat
    environment:
      MANYCLASS_SERVER: server:50051
      MANYCLASS_TOKEN_FILE: /token/token
      # Workers share this host's cores, so scale them to the number of cores.
      MANYCLASS_THREADS: ${MANYCLASS_THREADS:-1}
    # MANYCLASS_DATA is an optional folder of the host. Without it, /data is an empty volume.
    volumes: ["${MANYCLASS_DATA:-no-data}:/data:ro", "token:/token:ro", "cache:/cache"]
    depends_on:
      server: { condition: service_healthy }
    restart: unless-stopped
    healthcheck:
      test: find /tmp/heartbeat -mmin -1 | grep -q .
      interval: 3s
      start_period: 60s

  # MANYCLASS_MODELS=./models docker compose up serve
  serve:
    <<: *common
    profiles: [serve]
    build: *build
    pull_policy: build
    image: manyclass:serve # Two services that build at once cannot share a name for it.
    command: serve /models/${MANYCLASS_MODEL:-model.safetensors} --http 0.0.0.0:8000 --insecure --allow-host serve
    # A token of its own: who may ask for predictions need not be let into the cluster.
    environment:
      MANYCLASS_TOKEN_FILE: /token/token
    ports:
      - 127.0.0.1:${MANYCLASS_SERVE_PORT:-8000}:8000
    # The folder and not the file, or a model that replaces it would go unseen.
    volumes: ["${MANYCLASS_MODELS:-no-data}:/models:ro", "serve-token:/token", "cache:/cache"]
    restart: unless-stopped
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from http.client import HTTPConnection as C;
          c = C('127.0.0.1', 8000);
          c.request('GET', '/healthz'); exit(c.getresponse().status != 200)
      interval: 3s
      timeout: 10s
      start_period: 60s

volumes:
  serve-token:
  state:
  token:
  cache:
  no-data:
