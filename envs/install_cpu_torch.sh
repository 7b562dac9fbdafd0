#!/usr/bin/env bash
# Installs the pinned CPU torch, without its dependencies: install_cpu_torch.sh PYTHON
exec "$(dirname "${BASH_SOURCE[0]}")/install_torch.sh" "${1:-}" cpu
