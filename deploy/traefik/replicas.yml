# Traefik balances each call, and not each connection. It reloads this file when it changes.
http:
  routers:
    octavo:
      rule: PathPrefix(`/`)
      service: octavo
      middlewares: [another-replica]

  middlewares:
    # For a replica that has died since its last check. It never repeats a call that was sent.
    another-replica:
      retry: { attempts: 4 }

  services:
    octavo:
      loadBalancer:
        servers:
          - url: h2c://127.0.0.1:50051
          - url: h2c://127.0.0.1:50052
        # A replica that is told to stop refuses calls for a second, so this notices in time.
        healthCheck: { mode: grpc, interval: 500ms, timeout: 2s }
