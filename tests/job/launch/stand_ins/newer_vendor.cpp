// Makes the stand-in for NCCL need a symbol version of libstdc++ that Lockstep does not. A test renames that version in
// copies of both, and so has a library that needs a "newer" libstdc++, and such a one.

void clean_up_transaction(void*, void*, unsigned) asm("__cxa_tm_cleanup");

void need_cxxabi_tm() { clean_up_transaction(nullptr, nullptr, 0); }
