"""k-means on points that are spread over the ranks, with NumPy and without torch.

torchrun --nproc-per-node 3 kmeans.py      # or: mpirun -n 3 python kmeans.py
"""

import numpy as np

import adverb

CLUSTERS, DIMENSIONS, POINTS_PER_RANK = 6, 4, 2000


def points_of(rank: int) -> np.ndarray:
    middles = np.random.default_rng(0).normal(0, 3, (CLUSTERS, DIMENSIONS))
    random = np.random.default_rng(1 + rank)
    return random.normal(random.choice(middles, POINTS_PER_RANK))


def kmeans(points: np.ndarray, centres: np.ndarray, group: adverb.Group | None) -> np.ndarray:
    for _ in range(100):
        nearest = np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1)
        counts = np.bincount(nearest, minlength=CLUSTERS)
        sums = np.eye(CLUSTERS)[nearest].T @ points
        if group is not None:
            for request in (group.allreduce(sums), group.allreduce(counts)):
                request.wait()
        moved = np.divide(sums, counts[:, None], out=centres.copy(), where=counts[:, None] > 0)
        # Every rank has the same bits, so all stop in the same round.
        if np.array_equal(moved, centres):
            break
        centres = moved
    return centres


def main() -> None:
    group = adverb.Group.join()
    points = points_of(group.rank)
    start = points[:CLUSTERS].copy()
    group.broadcast(start, root=0).wait()

    centres = kmeans(points, start, group)

    everything = np.concatenate([points_of(rank) for rank in range(group.size)])
    np.testing.assert_allclose(centres, kmeans(everything, everything[:CLUSTERS], None))
    if group.rank == 0:
        print(f"{group.size} ranks found the centres of one process (launcher: {group.launcher})")


if __name__ == "__main__":
    main()
