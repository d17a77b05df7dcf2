# Builds signer.elf with the Microkit SDK and the header in HYDRA_KIT. CROSS is the prefix of a GCC for BOARD.
CROSS ?= aarch64-linux-gnu-
BOARD ?= qemu_virt_$(firstword $(subst -, ,$(notdir $(CROSS))))
SDK := $(MICROKIT_SDK)/board/$(BOARD)/release

signer.elf: signer.c
	$(CROSS)gcc -O2 -ffreestanding -fno-pie -mstrict-align -Wall -Werror -I$(SDK)/include -I$(HYDRA_KIT)/include -c $< -o signer.o
	$(CROSS)ld -L$(SDK)/lib -Tmicrokit.ld -z noexecstack signer.o -lmicrokit -o $@
