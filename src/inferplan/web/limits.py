"""What one request may ask of the server. The commands take more."""

BODY_MIB = 2
UPLOAD_MIB = 64  # as sent, and again once unzipped
KEPT_UPLOADS_MIB = 256
TEXT_LENGTH = 300  # of any field but a pasted config or command
SIMULATED_REQUESTS = 200_000
SIMULATED_REPLICAS = 256
COMPARED_DEPLOYMENTS = 5
WORKERS = 3
WAITING_JOBS = 16
JOB_S = 600
