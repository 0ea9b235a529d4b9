# vlmchat in front of vLLM on two GPUs. See docs/remote.md.
name: vlmchat

services:
  vllm:
    image: vllm/vllm-openai:${VLLM_TAG:-latest}
    command:
      - ${MODEL:-Qwen/Qwen2.5-VL-32B-Instruct-AWQ}
      - --tensor-parallel-size=${GPUS:-2}
      - --max-model-len=${CONTEXT:-32768}
      - '--limit-mm-per-prompt={"image": 32}'
      - --interleave-mm-strings
    environment:
      HF_TOKEN: ${HF_TOKEN:-}
    volumes:
      - vllm-models:/root/.cache/huggingface
    ipc: host # the workers exchange tensors through shared memory
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: ${GPUS:-2}
              capabilities: [gpu]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
      interval: 15s
      timeout: 10s
      start_period: 2h # the first start downloads the weights
    restart: unless-stopped

  vlmchat:
    build:
      context: .
      args:
        TORCH_INDEX: https://download.pytorch.org/whl/cpu # this container runs no model
    environment:
      VLMCHAT_REMOTE: http://vllm:8000
      VLMCHAT_AUTH: ${VLMCHAT_AUTH:?Set VLMCHAT_AUTH to USER:PASSWORD, with spaces between several}
      VLMCHAT_API_KEY: ${VLMCHAT_API_KEY:-}
      VLMCHAT_ALLOW_HOST: ${VLMCHAT_ALLOW_HOST:-}
      HF_TOKEN: ${HF_TOKEN:-}
    ports:
      - ${LISTEN:-127.0.0.1}:7860:7860
    volumes:
      - chats:/data
      - configs:/models
    depends_on:
      vllm:
        condition: service_healthy
    restart: unless-stopped

volumes:
  chats:
  configs:
  vllm-models:
