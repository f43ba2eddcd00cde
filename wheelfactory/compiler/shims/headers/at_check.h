// TORCH_CHECK is the same macro, renamed.
#ifndef AT_CHECK
#define AT_CHECK TORCH_CHECK
#endif
