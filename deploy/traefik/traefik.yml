# Traefik 3. Run it in this folder: traefik --configFile traefik.yml
global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  grpc:
    address: 127.0.0.1:50050
    transport:
      respondingTimeouts:
        readTimeout: 0 # the default of a minute would cut long calls
      lifeCycle:
        graceTimeOut: 35s

providers:
  file:
    filename: replicas.yml
