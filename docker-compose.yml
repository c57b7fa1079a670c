# A farm on one Linux host. docs/farm.md shows how to write .env, which holds the four secrets.
x-service: &service
  restart: unless-stopped
  logging: {driver: local} # it rotates, which the default does not

x-check: &check
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 2m

x-broker: &broker redis://:${REDIS_PASSWORD:?put the output of openssl rand -hex 24 in .env}@redis:6379

services:
  postgres:
    <<: *service
    image: postgres:15-bookworm
    environment:
      POSTGRES_USER: phonerack
      POSTGRES_DB: phonerack
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put the output of openssl rand -hex 24 in .env}
    volumes: [database:/var/lib/postgresql/data]
    networks: [database]
    shm_size: 256m
    stop_grace_period: 1m
    healthcheck:
      <<: *check
      # Over TCP, because the server that sets up a new database answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, phonerack]

  redis:
    <<: *service
    image: redis:7-bookworm
    # The coordinator sends a lost task again, so nothing is saved.
    command:
      - redis-server
      - --bind
      - 0.0.0.0
      - --port
      - "6379"
      - --save
      - ""
      - --requirepass
      - ${REDIS_PASSWORD:?put the output of openssl rand -hex 24 in .env}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?put the output of openssl rand -hex 24 in .env}
    ports: ["${PUBLISH_ON:-127.0.0.1}:6379:6379"]
    networks: [farm]
    healthcheck:
      <<: *check
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  coordinator:
    <<: *service
    build: {context: ., target: coordinator}
    command: [phonerack, serve, --host, 0.0.0.0, --port, "8470"]
    init: true
    environment:
      PHONERACK_HOME: /var/lib/phonerack
      PHONERACK_DATABASE_URL: postgresql://phonerack:${POSTGRES_PASSWORD:?put the output of openssl rand -hex 24 in .env}@postgres:5432/phonerack
      PHONERACK_BROKER_URL: *broker
      PHONERACK_ADMIN_TOKEN: ${PHONERACK_ADMIN_TOKEN:?put the output of openssl rand -hex 24 in .env}
      PHONERACK_WORKER_TOKEN: ${PHONERACK_WORKER_TOKEN:?put the output of openssl rand -hex 24 in .env}
      PHONERACK_SECRETS_KEY: ${PHONERACK_SECRETS_KEY:-}
      PHONERACK_PRIVATE_NETWORK: "1" # Compose's own; the ports are published on loopback
      PHONERACK_MAX_GB: ${PHONERACK_MAX_GB:-}
      PHONERACK_PROXY: ${PHONERACK_PROXY:-}
      PHONERACK_PUBLIC_URL: ${PHONERACK_PUBLIC_URL:-}
      PHONERACK_SMTP_URL: ${PHONERACK_SMTP_URL:-}
      PHONERACK_MAIL_FROM: ${PHONERACK_MAIL_FROM:-}
    volumes: [coordinator:/var/lib/phonerack]
    ports: ["${PUBLISH_ON:-127.0.0.1}:8470:8470"]
    networks: [database, farm]
    cap_drop: [ALL]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    stop_grace_period: 45s # requests under way get 20 s
    healthcheck:
      <<: *check
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get('http://127.0.0.1:8470/healthz', trust_env=False).raise_for_status()

  # It runs other people's builds, so it has neither the database's password and network nor the admin token.
  worker:
    <<: *service
    build: {context: ., target: worker}
    command: [phonerack, worker]
    init: true # builds and adb leave orphans to reap
    environment:
      PHONERACK_NAME: compose # a container's host name changes whenever it is made again
      PHONERACK_HOME: /var/lib/phonerack
      PHONERACK_URL: http://coordinator:8470
      PHONERACK_TOKEN: ${PHONERACK_WORKER_TOKEN:?put the output of openssl rand -hex 24 in .env}
      PHONERACK_BROKER_URL: *broker
      PHONERACK_PRIVATE_NETWORK: "1"
      ANDROID_NDK_HOME: /opt/android-ndk
    volumes:
      - worker:/var/lib/phonerack
      - adb-key:/home/phonerack/.android
      - ${ANDROID_NDK_HOME:-no-ndk}:/opt/android-ndk:ro
      # A phone is a new device after each reboot, so the folder is mounted and all of USB (major 189) allowed.
      - /dev/bus/usb:/dev/bus/usb
    device_cgroup_rules: ["c 189:* rw"]
    group_add: ["${USB_GROUP_ID:-46}"] # plugdev, on Debian and Ubuntu
    networks: [farm]
    cap_drop: [ALL]
    depends_on:
      coordinator: {condition: service_healthy}
    stop_grace_period: 11m # it drains for 10 min, then takes up to 25 s to stop
    healthcheck:
      <<: *check
      interval: 30s
      test: [CMD, phonerack, worker, --check]

networks:
  database: {internal: true}
  farm: {}

volumes:
  database: {}
  coordinator: {}
  worker: {}
  adb-key: {}
  no-ndk: {} # stays empty
