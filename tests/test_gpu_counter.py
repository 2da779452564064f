"""The counter's reading of a compiled program, on one small enough to count by hand."""

from bench.gpu_counter import count

PROGRAM = """
%update (whole: f32[100,10], row: f32[1,10]) -> f32[100,10] {
  %whole = f32[100,10]{1,0} parameter(0)
  %row = f32[1,10]{1,0} parameter(1)
  ROOT %new = f32[100,10]{1,0} dynamic-update-slice(%whole, %row)
}
%multiply (a: f32[4,4]) -> f32[4,4] {
  %a = f32[4,4]{1,0} parameter(0)
  ROOT %b = f32[4,4]{1,0} dot(%a, %a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}
%copying (a: f32[100,10]) -> f32[100,10] {
  %a = f32[100,10]{1,0} parameter(0)
  ROOT %b = f32[100,10]{1,0} copy(%a)
}
ENTRY %main (x: f32[100,10], y: f32[1,10]) -> f32[4,4] {
  %x = f32[100,10]{1,0} parameter(0)
  %y = f32[1,10]{1,0} parameter(1)
  %start = ((f32[100,10], f32[1,10]), f32[100,10], u32[]) fusion-start(%x, %y), calls=%update
  %done = f32[100,10]{1,0} fusion-done(%start)
  ROOT %z = f32[4,4]{1,0} conditional(%x, %y), branch_computations={%multiply, %copying}
}
"""


def test_an_update_counts_its_row_and_a_branch_the_worse_of_each_count():
    counts = count(PROGRAM)
    assert (counts.launches, counts.waits, counts.shapes) == (2, 1, 1)
    assert (counts.bytes, counts.flops) == (2 * 40 + 2 * 4000, 2 * 4**3)
