/* A plugin for qemu 7.2 that prints the guest's instruction count at each marker system call.
   Debian ships no header for plugins, so the few functions used are declared here. */
#include <stdint.h>
#include <stdio.h>

#define MARKER 0x7ca5e000 /* as in count_calls.py */

int qemu_plugin_version = 1;
size_t qemu_plugin_tb_n_insns(const void *block);
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int add, void *total, uint64_t amount);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void *));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void *callback);

static uint64_t total;

static void on_translation(uint64_t id, void *block) {
    qemu_plugin_register_vcpu_tb_exec_inline(block, 0, &total, qemu_plugin_tb_n_insns(block));
}

static void on_system_call(uint64_t id, unsigned cpu, int64_t number, uint64_t first) {
    if ((uint32_t)first == MARKER)
        fprintf(stderr, "instructions %llu\n", (unsigned long long)total);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(id, on_system_call);
    return 0;
}
