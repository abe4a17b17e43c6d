# Lints, tests, then deploys to the build's own project. See docs/guides/deploying.md.
substitutions:
  _DEPLOYMENT: runbell
  _REGION: "" # Empty keeps the region of the last deploy.
  _TFVARS: "" # A path in the repository. Empty keeps the settings of the last deploy.

steps:
  - id: tools
    name: condaforge/miniforge3
    timeout: 600s
    script: |
      #!/usr/bin/env bash
      set -euo pipefail
      conda install --yes --quiet micromamba
      scripts/install_infra_tools.sh

  # This image has gcloud, both emulators and Java.
  - id: check
    name: google/cloud-sdk
    timeout: 3600s
    env: [REQUIRE_EMULATORS=1]
    script: |
      #!/usr/bin/env bash
      set -euo pipefail
      apt-get update -qq
      apt-get install -qq make python3-venv
      .ci/run

  # A first deploy may wait 20 minutes for Firestore's index and 20 more for its fields. Builds and retries come on top.
  - id: deploy
    name: google/cloud-sdk
    timeout: 7200s
    env:
      - PROJECT=$PROJECT_ID
      - DEPLOYMENT=$_DEPLOYMENT
      - REGION=$_REGION
      - TFVARS=$_TFVARS
    script: |
      #!/usr/bin/env bash
      set -euo pipefail
      apt-get update -qq
      apt-get install -qq make python3-venv
      make deploy PROJECT="$PROJECT" DEPLOYMENT="$DEPLOYMENT" REGION="$REGION" TFVARS="$TFVARS" \
        TOFU=.tools/infra/bin/tofu YES=1

timeout: 11400s
options:
  logging: CLOUD_LOGGING_ONLY # Required of a build that has its own service account.
