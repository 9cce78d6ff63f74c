#!/bin/bash
# Runs `scalable-pot label` with these arguments on a Dask cluster inside one Slurm allocation.
# Submit it from a folder that all nodes share, with the package's environment active:
#
#   sbatch --ntasks 64 label.sbatch unlabeled/ positives.parquet --prior 0.3 --out run.zarr
#
#SBATCH --job-name=scalable-pot
#SBATCH --ntasks=16
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

private=$(mktemp -d "$PWD/.scalable-pot-XXXXXX")
clean_up() {
    rm -r "$private"
    jobs -p | xargs --no-run-if-empty kill || true
    wait
}
trap clean_up EXIT

# Other users can reach these nodes, and an open Dask port runs anyone's code.
openssl req -x509 -days 365 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -subj /CN=scalable-pot -keyout "$private/tls.key" -out "$private/tls.crt"
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$private/tls.crt
export DASK_DISTRIBUTED__COMM__TLS__{SCHEDULER,WORKER,CLIENT}__CERT="$private/tls.crt"
export DASK_DISTRIBUTED__COMM__TLS__{SCHEDULER,WORKER,CLIENT}__KEY="$private/tls.key"

common=(--protocol tls --scheduler-file "$private/scheduler.json")
common+=(--no-dashboard --dashboard-address 127.0.0.1:0 ${INTERFACE:+--interface "$INTERFACE"})
threads=$SLURM_CPUS_PER_TASK

dask scheduler "${common[@]}" --port 0 &
srun --cpus-per-task "$threads" --kill-on-bad-exit=0 \
    dask worker "${common[@]}" --nthreads "$threads" \
    --memory-limit "$((threads * SLURM_MEM_PER_CPU))MiB" &

scalable-pot label --scheduler-file "$private/scheduler.json" --wait 600 "$@"
