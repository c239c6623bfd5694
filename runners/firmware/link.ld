/* The addresses come from memory.ld, which is made from the device file. No region has a length,
 * so that an image that is too large still links, and mprof can say by how much. */
INCLUDE memory.ld
ENTRY(reset)

SECTIONS {
    .vectors vectors_origin : {
        KEEP(*(.boot.entry))
        *(.boot.code)
        boot_end = .;
        . = boot_end == vectors_origin ? . : ALIGN(256);
        vector_table = .;
        KEEP(*(.vectors))
        KEEP(*(.boot.block))
    }
    ASSERT(boot_end - vectors_origin <= 252, "The boot code leaves no room for its checksum.")
    .text (flash_origin == vectors_origin ? . : flash_origin) : {
        *(.text .text.*)
        *(.rodata .rodata.* .srodata .srodata.*)
        . = ALIGN(4);
    }
    data_image = .;
    .data ram_origin : AT(data_image) {
        data_start = .;
        *(.data .data.* .sdata .sdata.*)
        . = ALIGN(4);
        data_end = .;
    }
    .bss (NOLOAD) : {
        *(.bss .bss.* .sbss .sbss.* COMMON)
        . = ALIGN(4);
        bss_end = .;
    }
    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) *(.eh_frame*) }
}
