"""Small tools that know nothing of queries or windows. Each stands alone, so read the one that you need.

- `tuning`: the switch with which tests shrink every block size.
- `platform`, `memory`, `buffer`: what Cython cannot spell, from `platform.h`. Vector instructions are in `simd.h`.
- `array`: a vector that grows without copying, from `array.h`.
- `slot_ranges`, `slot_map`: lists of slots, and maps from slots.
- `score`, `row_order`, `sorting`: a row's weighted sum, the order of equal scores, and sorts.
- `netting`: cancels a row that is both removed and added.
- `lock`, `threads`: one caller at a time, and one job on several threads.
- `cpus`, `instruction_set`: how many processors there are, and which build of a kernel they can run.
- `extras`: imports of optional packages.
"""
