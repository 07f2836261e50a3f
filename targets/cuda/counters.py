"""What a simulated CUDA run did to memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from compiler_ops.targets.costs import KernelCosts
from compiler_ops.targets.cuda.chips import Gpu
from compiler_ops.targets.sim.process import Results
from compiler_ops.targets.sim.reports import Finding

SECTOR_BYTES = 32


@dataclass(frozen=True)
class Traffic:
    """A global array's. A request is one instruction of one warp, and no cache is modelled."""

    bytes: int
    sectors_held: int
    load_requests: int
    load_sectors: int
    load_bytes: int  # What the threads asked for.
    store_requests: int
    store_sectors: int
    store_bytes: int
    atomic_requests: int
    atomic_sectors: int
    atomic_bytes: int

    @property
    def requests(self) -> int:
        return self.load_requests + self.store_requests + self.atomic_requests

    @property
    def sectors(self) -> int:
        return self.load_sectors + self.store_sectors + self.atomic_sectors


@dataclass(frozen=True)
class SharedTraffic:
    requests: int = 0
    conflicts: int = 0  # Passes beyond those that the requests' widths need.


@dataclass(frozen=True, eq=False)
class Counters:
    """The profile of a run, summed over its launches. It holds counts, and no estimate of time."""

    chip: Gpu
    launches: int
    blocks: int
    threads: int
    shared_bytes: int  # The most that a block used.
    matrix_products: int  # The multiply-adds of the tensor cores, those of padding included.
    arrays: Mapping[str, Traffic]
    shared: Mapping[str, SharedTraffic]
    findings: tuple[Finding, ...] = ()  # Only when carrying on.
    output: str = field(default="", repr=False)  # What the kernel printed.
    status: int = 0  # What a program's main() returned.
    kernels: KernelCosts = field(default=KernelCosts(), repr=False)  # Of a compiled program.

    @classmethod
    def of(cls, chip: Gpu, results: Results) -> "Counters":
        arrays: dict[str, Traffic] = {}
        for record in results.having("global"):
            name, size = record["global"], record["bytes"]
            held = -(-(record["lead"] + size) // SECTOR_BYTES) if size else 0
            _add(arrays, name, Traffic(size, held, *(n for row in record["counts"] for n in row)))
        shared: dict[str, SharedTraffic] = {}
        for record in results.having("shared"):
            requests, conflicts, _ = map(sum, zip(*record["counts"], strict=True))
            before = shared.get(record["shared"], SharedTraffic())
            shared[record["shared"]] = SharedTraffic(
                before.requests + requests, before.conflicts + conflicts
            )
        (totals,) = results.having("totals")
        return cls(
            chip=chip,
            launches=totals["launches"],
            blocks=totals["blocks"],
            threads=totals["threads"],
            shared_bytes=totals["shared_bytes"],
            matrix_products=totals["matrix_products"],
            arrays=arrays,
            shared=shared,
            findings=results.findings,
            output=results.output,
            status=results.status,
        )

    @classmethod
    def total(cls, chip: Gpu, runs: Sequence["Counters"]) -> "Counters":
        """Of runs that follow one another. Each run's arrays are listed apart."""
        arrays: dict[str, Traffic] = {}
        shared: dict[str, SharedTraffic] = {}
        for run in runs:
            for name, traffic in run.arrays.items():
                _add(arrays, name, traffic)
            for name, use in run.shared.items():
                _add(shared, name, use)
        return cls(
            chip=chip,
            launches=sum(run.launches for run in runs),
            blocks=sum(run.blocks for run in runs),
            threads=sum(run.threads for run in runs),
            shared_bytes=max((run.shared_bytes for run in runs), default=0),
            matrix_products=sum(run.matrix_products for run in runs),
            arrays=arrays,
            shared=shared,
        )

    @property
    def sectors(self) -> int:
        return sum(traffic.sectors for traffic in self.arrays.values())

    @property
    def sectors_held(self) -> int:
        return sum(traffic.sectors_held for traffic in self.arrays.values())

    @property
    def bank_conflicts(self) -> int:
        return sum(traffic.conflicts for traffic in self.shared.values())

    @property
    def summary(self) -> str:
        return (
            f"{self.sectors:,} sectors moved for {self.sectors_held:,} held, "
            f"{self.bank_conflicts:,} bank conflicts"
        )

    def __str__(self) -> str:
        width = max(map(len, ["global", *self.arrays, *self.shared]))

        def row(name: str, *cells: str) -> str:
            return f"  {name:{width}}" + "".join(f"{cell:>13}" for cell in cells)

        lines = [
            f"{self.chip.name}, simulated: {self.summary}",
            f"  launches {self.launches:,}, blocks {self.blocks:,}, threads {self.threads:,}, "
            f"shared bytes {self.shared_bytes:,}"
            + f", multiply-adds on tensor cores {self.matrix_products:,}"
            * bool(self.matrix_products),
            row("global", "access", "requests", "sectors", "per request", "per held"),
        ]
        for name, traffic in self.arrays.items():
            for access in ("load", "store", "atomic"):
                if requests := getattr(traffic, f"{access}_requests"):
                    sectors = getattr(traffic, f"{access}_sectors")
                    ratios = (f"{sectors / per:.2f}" for per in (requests, traffic.sectors_held))
                    lines.append(row(name, access, f"{requests:,}", f"{sectors:,}", *ratios))
        if self.shared:
            lines.append(row("shared", "", "requests", "conflicts"))
        for name, use in self.shared.items():
            lines.append(row(name, "", f"{use.requests:,}", f"{use.conflicts:,}"))
        return "\n".join([*lines, str(self.kernels)] if self.kernels.is_telling else lines)


def _add(entries: dict[str, Any], name: str, entry: Any) -> None:
    entries[f"{name} #{len(entries) + 1}" if name in entries else name] = entry
