/* An interpreter that has imported much has free blocks all over its heaps. A fork would allocate from those first, and
 * copy a page of the template for almost every block. */
#pragma once

/* Each allocates the scattered blocks and never frees them, so that later allocations lie side by side. */
void heap_holes_fill_malloc(void);
void heap_holes_fill_python(void);
