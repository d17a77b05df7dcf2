<?xml version="1.0" encoding="UTF-8"?>
<!--
  All authority in the system: who maps what, and who can reach whom.

  This is a Microkit system description plus the hydra: elements and attributes of docs/reference/images.md.
  `make system` writes it from each domain's pds/NAME/domain.toml.

  An element with hydra:for is left out unless the image offers one of those services.

  Every domain above attest that untrusted input can drive has a budget. Together they leave attest
  over a fifth of the core, whatever they do. `hydra-image audit` checks this, and who is trusted.
-->
<system xmlns:hydra="urn:hydra:system:1">

  <memory_region name="config" page_size="0x1000" prefill_path="config.bin"/>
  <memory_region name="tables" page_size="0x1000" prefill_path="tables.bin"/>

  <memory_region name="secret"      hydra:fill="secret"/>
  <memory_region name="targets"     hydra:fill="targets"/>
  <memory_region name="supervision" hydra:fill="supervision"/>
  <memory_region name="network"     hydra:fill="network"/>
  <memory_region name="labels"      hydra:fill="labels"/>
  <memory_region name="hardware"    hydra:fill="hardware"/>
  <memory_region name="recovery"    hydra:fill="recovery" hydra:for="recovery"/>
  <memory_region name="vault"       hydra:fill="vault" hydra:for="vault"/>
  <memory_region name="own_bytes"   hydra:fill="own_bytes" hydra:for="vault"/>
  <memory_region name="seed"        hydra:fill="seed"/>

  <memory_region name="requests"             size="0x8000"/>
  <memory_region name="replies"              size="0x8000"/>
  <memory_region name="attest_events"        size="0x1000"/>
  <memory_region name="driver_events"        size="0x1000"/>
  <memory_region name="snapshot"             size="0xc0_0000"/>
  <memory_region name="fault_handler_events" size="0x1000"/>
  <memory_region name="stack_copy"           size="0x2_0000"/>
  <memory_region name="live_summary"         size="0x1000"/>
  <memory_region name="received"             size="0x1_0000"/>
  <memory_region name="to_send"              size="0x1_0000"/>
  <memory_region name="net_events"           size="0x1000"/>
  <memory_region name="orders"               size="0x1000" hydra:for="recovery"/>
  <memory_region name="sectors"              size="0x4000" hydra:for="update"/>
  <memory_region name="deadline"             size="0x1000" hydra:for="update watchdog"/>
  <memory_region name="staging"              size="0xc_1000" hydra:for="recovery"/>
  <memory_region name="vault_orders"         size="0x5000" hydra:for="vault"/>
  <memory_region name="vault_answers"        size="0x5000" hydra:for="vault"/>
  <memory_region name="vault_sectors"        size="0x4000" hydra:for="vault"/>
  <memory_region name="vault_heap"           size="0x60_0000" hydra:for="vault"/>

  <!-- Locks its children's pages for attest, and restarts them. It needs no budget: it does little at a time, and only when asked. -->
  <protection_domain name="fault-handler" priority="250" stack_size="0x8000" hydra:on_locked_write="stall">
    <program_image path="fault-handler.elf"/>
    <map mr="supervision"          vaddr="0x1000_0000" perms="r"  hydra:as="supervision"/>
    <map mr="fault_handler_events" vaddr="0x1010_0000" perms="rw" hydra:as="events"/>
    <map mr="stack_copy"           vaddr="0x1030_0000" perms="rw" hydra:as="stack_copy"/>
    <map mr="snapshot"             vaddr="0x2000_0000" perms="rw" hydra:as="snapshot"/>

    <!-- The example's 1 kHz control loop. -->
    <protection_domain name="workload" id="0" priority="200" budget="400" period="1000">
      <program_image path="workload.elf"/>
      <map mr="config" vaddr="0x1000_0000" perms="rw" hydra:as="config"/>
      <map mr="tables" vaddr="0x2000_0000" perms="rw" hydra:as="tables"/>
      <hydra:attestable name="code"   elf="code"/>
      <hydra:attestable name="config" mr="config"/>
      <hydra:attestable name="tables" mr="tables"/>
      <hydra:restart/>
    </protection_domain>

    <!-- Parses whatever the network sends, and so is not trusted. It notifies attest and never calls it. -->
    <protection_domain name="net" id="1" priority="140" budget="2000" period="10000" stack_size="0x1_0000">
      <program_image path="net.elf"/>
      <map mr="network"    vaddr="0x1000_0000" perms="r"  hydra:as="network"/>
      <map mr="net_events" vaddr="0x1010_0000" perms="rw" hydra:as="events"/>
      <map mr="received"   vaddr="0x1020_0000" perms="rw" hydra:as="received"/>
      <map mr="to_send"    vaddr="0x1030_0000" perms="rw" hydra:as="to_send"/>
      <map mr="requests"   vaddr="0x1040_0000" perms="rw" hydra:as="requests"/>
      <map mr="replies"    vaddr="0x1050_0000" perms="rw" hydra:as="replies"/>
      <hydra:restart/>
    </protection_domain>
  </protection_domain>

  <!-- Ticks, and feeds the watchdog. It is trusted because it has no budget. -->
  <protection_domain name="timer" priority="240" hydra:trusted="true">
    <program_image path="timer.elf"/>
    <hydra:device name="timer"                 vaddr="0x800_0000" irq_id="0"/>
    <hydra:device name="watchdog"              vaddr="0x810_0000" optional="true"/>
    <hydra:device name="deadline_watchdog"     vaddr="0x820_0000" optional="true" hydra:for="update watchdog"/>
    <hydra:device name="deadline_watchdog_pci" vaddr="0x830_0000" optional="true" hydra:for="update watchdog"/>
    <map mr="deadline" vaddr="0x1000_0000" perms="r" hydra:as="deadline" hydra:for="update watchdog"/>
  </protection_domain>

  <!-- Checks the other domains' threads, code pointers and data. It has no key, holds no thread, and can only read. -->
  <protection_domain name="inspector" priority="230" budget="100" period="1100" stack_size="0x2_0000" hydra:trusted="true">
    <program_image path="inspector.elf"/>
    <map mr="stack_copy"   vaddr="0x1000_0000" perms="r"  hydra:as="stack_copy"/>
    <map mr="live_summary" vaddr="0x1010_0000" perms="rw" hydra:as="live_summary"/>
    <hydra:inspector/>
  </protection_domain>

  <!-- Drives the network card, the disk and the entropy source. It is trusted because they do DMA. -->
  <protection_domain name="driver" priority="150" budget="1500" period="10000" stack_size="0x1_0000" hydra:trusted="true">
    <program_image path="driver.elf"/>
    <hydra:device name="nic"         vaddr="0x800_0000" irq_id="8"/>
    <hydra:device name="disk"        vaddr="0x810_0000" optional="true"/>
    <hydra:device name="rng"         vaddr="0x820_0000" optional="true"/>
    <hydra:device name="dma"         vaddr="0x830_0000"/>
    <hydra:device name="descriptors" vaddr="0x840_0000" optional="true"/>
    <hydra:device name="card"        vaddr="0x850_0000" optional="true" hydra:for="update vault"/>
    <map mr="hardware"      vaddr="0xf00_0000"  perms="r"  hydra:as="hardware"/>
    <map mr="seed"          vaddr="0xf10_0000"  perms="r"  hydra:as="seed"/>
    <map mr="network"       vaddr="0x1000_0000" perms="r"  hydra:as="network"/>
    <map mr="driver_events" vaddr="0x1010_0000" perms="rw" hydra:as="events"/>
    <map mr="received"      vaddr="0x1020_0000" perms="rw" hydra:as="received"/>
    <map mr="to_send"       vaddr="0x1030_0000" perms="rw" hydra:as="to_send"/>
    <map mr="sectors"       vaddr="0x1040_0000" perms="rw" hydra:as="sectors" hydra:for="update"/>
    <map mr="vault_sectors" vaddr="0x1050_0000" perms="rw" hydra:as="vault_sectors" hydra:for="vault"/>
  </protection_domain>

  <!-- Resets, heals, erases and updates, on commands that attest has found authentic. It has no key, but is trusted with everything else. -->
  <protection_domain name="recovery" priority="110" budget="1000000" period="1000000" stack_size="0x2_0000" hydra:trusted="true" hydra:for="recovery">
    <program_image path="recovery.elf"/>
    <hydra:device name="reset" vaddr="0x800_0000" optional="true" hydra:for="reset update watchdog"/>
    <map mr="recovery" vaddr="0x1000_0000" perms="r"  hydra:as="recovery"/>
    <map mr="orders"   vaddr="0x1010_0000" perms="rw" hydra:as="orders"/>
    <map mr="staging"  vaddr="0x1020_0000" perms="rw" hydra:as="staging"/>
    <map mr="sectors"  vaddr="0x1030_0000" perms="rw" hydra:as="sectors" hydra:for="update"/>
    <map mr="deadline" vaddr="0x1040_0000" perms="rw" hydra:as="own_deadline" hydra:for="update watchdog"/>
    <hydra:recovery offers="reset heal" profile="research"/>
  </protection_domain>

  <!-- Holds the key. It calls only trusted domains: for locks, the crash record and the live state, once for the boot id, and to pass on commands. Only a vault may call it. -->
  <protection_domain name="attest" priority="100" budget="1000000" period="1000000" stack_size="0x2_0000">
    <program_image path="attest.elf"/>
    <map mr="secret"        vaddr="0x1000_0000" perms="r"  hydra:as="secret"/>
    <map mr="targets"       vaddr="0x1010_0000" perms="r"  hydra:as="targets"/>
    <map mr="attest_events" vaddr="0x1020_0000" perms="rw" hydra:as="events"/>
    <map mr="requests"      vaddr="0x1030_0000" perms="rw" hydra:as="requests"/>
    <map mr="replies"       vaddr="0x1040_0000" perms="rw" hydra:as="replies"/>
    <map mr="orders"        vaddr="0x1050_0000" perms="rw" hydra:as="orders" hydra:for="recovery"/>
    <map mr="own_bytes"     vaddr="0x1060_0000" perms="r"  hydra:as="own_bytes" hydra:for="vault"/>
    <map mr="vault_orders"  vaddr="0x1070_0000" perms="rw" hydra:as="vault_orders" hydra:for="vault"/>
    <map mr="vault_answers" vaddr="0x1080_0000" perms="rw" hydra:as="vault_answers" hydra:for="vault"/>
    <map mr="live_summary"  vaddr="0x1090_0000" perms="r"  hydra:as="live_summary"/>
    <map mr="snapshot"      vaddr="0x2000_0000" perms="r"  hydra:as="snapshot"/>
  </protection_domain>

  <!-- Prints the other domains' events. -->
  <protection_domain name="console" priority="10">
    <program_image path="console.elf"/>
    <hydra:device name="uart" vaddr="0x800_0000"/>
    <map mr="network"              vaddr="0xf00_0000"  perms="r"  hydra:as="network"/>
    <map mr="labels"               vaddr="0x1000_0000" perms="r"  hydra:as="labels"/>
    <map mr="fault_handler_events" vaddr="0x1010_0000" perms="rw" hydra:as="fault_handler_events"/>
    <map mr="driver_events"        vaddr="0x1020_0000" perms="rw" hydra:as="driver_events"/>
    <map mr="net_events"           vaddr="0x1030_0000" perms="rw" hydra:as="net_events"/>
    <map mr="attest_events"        vaddr="0x1040_0000" perms="rw" hydra:as="attest_events"/>
  </protection_domain>

  <!-- Keeps its clients' keys and data, and signs evidence. It runs below attest and the clients, so none of them waits for it. -->
  <protection_domain name="vault" priority="5" stack_size="0x8_0000" hydra:trusted="true" hydra:for="vault">
    <program_image path="vault.elf"/>
    <map mr="vault"         vaddr="0x1000_0000" perms="r"  hydra:as="vault"/>
    <map mr="vault_orders"  vaddr="0x1010_0000" perms="rw" hydra:as="vault_orders"/>
    <map mr="vault_answers" vaddr="0x1020_0000" perms="rw" hydra:as="vault_answers"/>
    <map mr="vault_sectors" vaddr="0x1030_0000" perms="rw" hydra:as="vault_sectors"/>
    <map mr="vault_heap"    vaddr="0x2000_0000" perms="rw" hydra:as="vault_heap"/>
    <hydra:vault profile="research"/>
  </protection_domain>

  <!-- attest_events -->        <channel><end pd="attest" id="3"/><end pd="console" id="3" notify="false"/></channel>
  <!-- boot_id -->              <channel><end pd="driver" id="2" notify="false"/><end pd="attest" id="2" pp="true" notify="false"/></channel>
  <!-- datagrams -->            <channel><end pd="net" id="1"/><end pd="attest" id="0"/></channel>
  <!-- disk -->                 <channel hydra:for="update"><end pd="driver" id="4" notify="false"/><end pd="recovery" id="2" pp="true" notify="false"/></channel>
  <!-- driver_events -->        <channel><end pd="driver" id="3"/><end pd="console" id="1" notify="false"/></channel>
  <!-- driver_tick -->          <channel><end pd="timer" id="4"/><end pd="driver" id="0" notify="false"/></channel>
  <!-- fault_handler_events --> <channel><end pd="fault-handler" id="2"/><end pd="console" id="0" notify="false"/></channel>
  <!-- fault_handler_tick -->   <channel><end pd="fault-handler" id="1"/><end pd="timer" id="3"/></channel>
  <!-- frames -->               <channel><end pd="driver" id="1"/><end pd="net" id="0"/></channel>
  <!-- inspections -->          <channel><end pd="inspector" id="0" notify="false"/><end pd="attest" id="6" pp="true" notify="false"/></channel>
  <!-- inspector_tick -->       <channel><end pd="timer" id="6"/><end pd="inspector" id="2" notify="false"/></channel>
  <!-- locks -->                <channel><end pd="fault-handler" id="0" notify="false"/><end pd="attest" id="1" pp="true" notify="false"/></channel>
  <!-- net_events -->           <channel><end pd="net" id="3"/><end pd="console" id="2" notify="false"/></channel>
  <!-- net_tick -->             <channel><end pd="timer" id="2"/><end pd="net" id="2" notify="false"/></channel>
  <!-- orders -->               <channel hydra:for="recovery"><end pd="recovery" id="0" notify="false"/><end pd="attest" id="4" pp="true" notify="false"/></channel>
  <!-- recovery_tick -->        <channel hydra:for="recovery"><end pd="timer" id="5"/><end pd="recovery" id="3" notify="false"/></channel>
  <!-- restarts -->             <channel hydra:for="recovery"><end pd="fault-handler" id="3" notify="false"/><end pd="recovery" id="1" pp="true" notify="false"/></channel>
  <!-- threads -->              <channel><end pd="fault-handler" id="4"/><end pd="inspector" id="1" pp="true" notify="false"/></channel>
  <!-- vault -->                <channel hydra:for="vault"><end pd="attest" id="5"/><end pd="vault" id="0" pp="true"/></channel>
  <!-- vault_devices -->        <channel hydra:for="vault"><end pd="driver" id="5" notify="false"/><end pd="vault" id="1" pp="true" notify="false"/></channel>
  <!-- workload_tick -->        <channel><end pd="timer" id="1"/><end pd="workload" id="0" notify="false"/></channel>
</system>
