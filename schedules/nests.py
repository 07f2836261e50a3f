"""Puts a block in its loops, and says what it reads."""

from collections.abc import Sequence

from compiler_ops._tvm import INDEX, find_all, identity, index, ir, s_tir, static, tirx, tvm


def in_loops(block: s_tir.SBlock) -> tirx.Stmt:
    loops = [tirx.Var(axis.var.name.removeprefix("v_"), INDEX) for axis in block.iter_vars]
    nest = s_tir.SBlockRealize(loops, True, block)
    for loop, axis in reversed(list(zip(loops, block.iter_vars, strict=True))):
        nest = tirx.For(loop, index(0), axis.dom.extent, tirx.ForKind.SERIAL, nest)
    return nest


def regions_read(values: Sequence[ir.Expr]) -> list[ir.TensorRegion]:
    """One region for each buffer, covering all of its loads."""
    named = {identity(let.var) for let in find_all(values, tirx.Let)}
    loads: dict[int, list[ir.TensorLoad]] = {}
    for load in find_all(values, ir.TensorLoad):
        loads.setdefault(identity(load.source), []).append(load)

    def cover(positions: Sequence[ir.Expr], extent: ir.Expr) -> ir.Range:
        from_data = find_all(positions, ir.TensorLoad) or named.intersection(
            map(identity, find_all(positions, ir.Var))
        )
        analyzer = tvm.sym.Analyzer()
        shifts = (
            [] if from_data else [static(analyzer.simplify(at - positions[0])) for at in positions]
        )
        known = [shift for shift in shifts if shift is not None]
        if from_data or len(known) < len(shifts):
            return ir.Range.from_min_extent(index(0), extent)
        return ir.Range.from_min_extent(
            positions[0] + min(known), index(max(known) - min(known) + 1)
        )

    regions = []
    for group in loads.values():
        buffer = group[0].source
        ranges = [
            cover([load.indices[axis] for load in group], extent)
            for axis, extent in enumerate(buffer.ty.shape)
        ]
        regions.append(tirx.BufferRegion(buffer, ranges))
    return regions


def point(position: ir.Expr) -> ir.Range:
    return ir.Range.from_min_extent(position, index(1))
