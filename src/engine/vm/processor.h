/* What the vm engine does in one way on x86-64 and in another on aarch64. A machine has its host's kind of processor.
 */
#pragma once

#include "base/buffer.h"

#ifdef __x86_64__
#define QEMU_PROGRAM "qemu-system-x86_64"
#define QEMU_PACKAGE "qemu-system-x86"
#define QEMU_BOARD "microvm,isa-serial=on,rtc=on,pcie=off"
/* x86-64-v2. On one of Intel's models the kernel would guard against Meltdown, which the emulator does not have. */
#define QEMU_EMULATED_CPU "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt"
#define BOARD_KERNEL_WORDS "reboot=t console=ttyS0,115200 8250.nr_uarts=1 pci=off i8042.nokbd i8042.noaux"
#define ROOT_DISK_BUS ""
#define PACKAGES_DISK_BUS ""
#else
#define QEMU_PROGRAM "qemu-system-aarch64"
#define QEMU_PACKAGE "qemu-system-arm"
#define QEMU_BOARD "virt,gic-version=max,its=off,acpi=off"
/* ARMv8.0, without the pointer authentication that is slow to emulate. */
#define QEMU_EMULATED_CPU "cortex-a53"
#define BOARD_KERNEL_WORDS "console=ttyAMA0 8250.nr_uarts=0"
/* This board fills its buses from the last, and the kernel names its disks from the first. */
#define ROOT_DISK_BUS ",bus=virtio-mmio-bus.0"
#define PACKAGES_DISK_BUS ",bus=virtio-mmio-bus.1"
#endif

/* It opens nothing. */
bool processor_has_virtualisation(void);

/* Names the kernel and the processor, which a snapshot's clock and features depend on. */
void processor_describe(struct buffer *out);

/* Adds what a kernel must be told on an emulated processor, each word after a space. */
void processor_add_emulation_words(struct buffer *out);
