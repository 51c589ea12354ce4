# The services' image, and one for each optional worker. The context is the repository's root.
FROM python:3.12-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/memind \
 && /opt/memind/bin/pip install --no-cache-dir --constraint ops/constraints.txt .

FROM python:3.12-slim AS orchestrator
# A new volume takes the owner of the directory that it is mounted on, so the broker needs no root.
RUN useradd --uid 10001 --user-group --home-dir /tmp memind \
 && install -d -o memind -g memind -m 700 /var/lib/nats
COPY --from=build /opt/memind /opt/memind
ENV PATH=/opt/memind/bin:$PATH HOME=/tmp
USER 10001:10001
ENTRYPOINT ["memind-orchestrator"]

FROM orchestrator AS worker
USER root
RUN apt-get update \
 && apt-get install -y --no-install-recommends git \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -m 1777 /copies \
 && pip install --no-cache-dir uv==0.14.0

FROM worker AS aider
RUN uv venv /opt/aider && uv pip install --no-cache --compile-bytecode --python /opt/aider aider-chat==0.86.2
USER 10001:10001

FROM worker AS openhands
RUN uv venv /opt/openhands && uv pip install --no-cache --compile-bytecode --python /opt/openhands openhands==1.16.0
USER 10001:10001
