# Two images: --target coordinator and --target worker. See docs/farm.md.
FROM python:3.11-slim-bookworm AS base

FROM base AS install
WORKDIR /source
COPY . .
RUN python -m venv /opt/phonerack \
 && /opt/phonerack/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgresql]'

FROM base AS common
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 8470 --user-group --create-home phonerack \
 && install -d -o phonerack -g phonerack -m 700 /var/lib/phonerack /home/phonerack/.android
ENV PATH=/opt/phonerack/bin:$PATH PHONERACK_HOME=/var/lib/phonerack
WORKDIR /home/phonerack

FROM common AS coordinator
# It fetches the repositories of registered projects.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends git openssh-client \
 && rm -rf /var/lib/apt/lists/*
COPY --from=install /opt/phonerack /opt/phonerack
USER phonerack
EXPOSE 8470
CMD ["phonerack", "serve", "--host", "0.0.0.0"]

FROM common AS worker
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ccache cmake g++ git make ninja-build openssh-client \
 && if [ "$(uname -m)" != x86_64 ]; then apt-get install --yes --no-install-recommends adb; fi \
 && rm -rf /var/lib/apt/lists/*
COPY --from=install /opt/phonerack /opt/phonerack
# On x86-64 adbutils brings a newer adb than Debian's. A recovery command needs it on PATH.
RUN command -v adb || ln -s "$(python -c 'import adbutils; print(adbutils.adb_path())')" /usr/local/bin/adb \
 && adb version
USER phonerack
CMD ["phonerack", "worker"]
