/* The addresses come from memory.ld, which is made from the device file. No region has a length,
 * so that an image that is too large still links, and mprof can say by how much. */
INCLUDE memory.ld
ENTRY(reset)

SECTIONS {
    .vectors vectors_origin : { KEEP(*(.vectors)) }
    .text (flash_origin == vectors_origin ? . : flash_origin) : {
        *(.text .text.*)
        *(.rodata .rodata.*)
        . = ALIGN(4);
    }
    data_image = .;
    .data ram_origin : AT(data_image) {
        data_start = .;
        *(.data .data.*)
        . = ALIGN(4);
        data_end = .;
    }
    .bss (NOLOAD) : {
        *(.bss .bss.* COMMON)
        . = ALIGN(4);
        bss_end = .;
    }
    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}
