# UNTRIED: no cloud account was at hand. Tests check the commands that Ray builds from it.
#
# A cluster on AWS for Ray's cluster launcher, with pre-emptible GPU workers. Fill in the words in capitals, then:
#
#   ray up deploy/cluster.yaml          # also copies your token, ~/.ray/auth_token, to the nodes
#   ray dashboard deploy/cluster.yaml   # forwards port 8265; leave it running
#   python scripts/submit.py --retries 3 config=products_sage data.path=s3://BUCKET/stores/products \
#       run.dir=s3://BUCKET/runs/products train.device=cuda cluster.min_hosts=2
cluster_name: distgnn
auth_mode: token
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/distgnn:0.1.0  # from deploy/Dockerfile
  container_name: distgnn
  run_options: [--ulimit nofile=65536:65536]
  worker_run_options:
    - --gpus all
    - --shm-size=32g  # batches, and NCCL's buffers, lie in /dev/shm
    - --ulimit memlock=-1  # NCCL locks its buffers

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # keeps partitions and trainers off the head
    node_config:
      InstanceType: m6i.xlarge
      # Ubuntu with Docker, NVIDIA's container toolkit and driver 580 or later, such as a recent Deep Learning Base AMI.
      # The driver in Ray's default image is too old for torch's CUDA 13.
      ImageId: &image AMI_ID
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256}}
  worker:
    min_workers: 2
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g5.4xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      # A role that may use the bucket. The head's role must be allowed to use it too, and to pass this one on.
      IamInstanceProfile: {Name: WORKER_PROFILE}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 512}}

# The image has everything. Left out, these would install a nightly Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
