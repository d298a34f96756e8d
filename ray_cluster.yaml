# An autoscaling GPU cluster on AWS: a CPU head for the driver, and GPU workers that come and go with the work.
# Run `ray up ray_cluster.yaml` in the root of this repository. docs/cluster.md has the rest.
#
# It holds no secret. AWS credentials come from your environment, and the model's key goes to the driver alone.
cluster_name: kernelgrove
# `ray up` makes a token in ~/.ray/auth_token, and hands it to every node.
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# These run on each machine, before its container starts.
initialization_commands:
  # Ray copies files into the container with rsync before any setup command runs, so the image itself must hold it.
  # A "devel" base has nvcc, g++ and compute-sanitizer.
  - >-
    printf '%s\n' 'FROM nvidia/cuda:13.0.1-devel-ubuntu24.04'
    'RUN apt-get update && apt-get install -y --no-install-recommends rsync tmux openssh-client python3-dev python3-venv'
    | docker build --tag kernelgrove-node -
  # Ubuntu 24.04 withholds the user namespaces that the sandbox is built from.
  - sudo sysctl --ignore --write kernel.apparmor_restrict_unprivileged_userns=0

docker:
  image: kernelgrove-node
  pull_before_run: false
  container_name: kernelgrove
  run_options:
    - --ulimit nofile=65536:65536
    - --init
    - --env RAY_AUTH_MODE=token
  head_run_options:
    # Runs outlive the container.
    - -v /home/ubuntu/runs:/runs
  worker_run_options:
    # Docker's defaults forbid unshare, mount and a fresh /proc, which the sandbox needs around each candidate.
    - --security-opt seccomp=unconfined
    - --security-opt apparmor=unconfined
    - --security-opt systempaths=unconfined

head_node_type: head
available_node_types:
  head:
    # With no CPUs on offer, the head builds nothing: no candidate's code runs beside the key and the log.
    resources: { CPU: 0 }
    node_config:
      InstanceType: m7i.xlarge
      # AWS's current Ubuntu 24.04 with Docker and NVIDIA's driver. Ray's own default is too old for CUDA 13 and Landlock.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 300 }
  gpu:
    min_workers: 0
    max_workers: 8
    resources: { CPU: 16, GPU: 1 }
    node_config:
      # One L40S.
      InstanceType: g6e.4xlarge
      ImageId: *image
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 300 }

file_mounts:
  /opt/kernelgrove: .
rsync_filter:
  - .gitignore
rsync_exclude:
  - "**/.git"
  - "**/.git/**"

setup_commands:
  - python3 -m venv /opt/venv && ln -sf /opt/venv/bin/ray /opt/venv/bin/kernelgrove /usr/local/bin/
  # The mount is read-only, and pip builds in the source tree.
  - rm -rf /tmp/source && cp -r /opt/kernelgrove /tmp/source
  - /opt/venv/bin/pip install --constraint /tmp/source/constraints.txt /tmp/source "ray[default]"
head_setup_commands:
  - /opt/venv/bin/pip install boto3
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --disable-usage-stats
    --dashboard-host=0.0.0.0 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
