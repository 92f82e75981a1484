#!/bin/bash
# From the folder of your sweep file, with rewardsmith's environment active:
#
#     sbatch sweep.sbatch sweep.toml results --max-usd 50
#
# Every task of the array runs its share of the cells into the one folder, which must be on a shared disk that has
# file locks. --max-usd is for the whole array. Submit it again to go on with whatever the time limit cut short.
#SBATCH --job-name=rewardsmith
#SBATCH --array=0-7
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=4G
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@60
set -euo pipefail

file=$1 out=$2
shift 2
# To run only some tasks of an earlier array again, set SHARDS to that array's size.
shards=${SHARDS:-$SLURM_ARRAY_TASK_COUNT}

# With exec, SLURM's signal reaches the sweep itself, which then stops its workers.
exec rewardsmith sweep "$file" --out "$out" --shard "$SLURM_ARRAY_TASK_ID/$shards" --workers "$SLURM_CPUS_PER_TASK" "$@"
