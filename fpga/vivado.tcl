# Packages cgla.v as a Vivado IP block, in the folder `ip` beside this script:
#
#   vivado -mode batch -source cgla.tcl -tclargs PART
#
# Add that folder to a project's IP repositories. In a block design, join s_axil to a manager port
# of the processing system and each AXI4 manager to a port of its memory. rst is active high.
# This script has not been run in Vivado.

if {$argc != 1} {
    error "name the FPGA, as in: vivado -mode batch -source cgla.tcl -tclargs xczu7ev-ffvc1156-2-e"
}
set here [file dirname [file normalize [info script]]]
set managers {@MANAGERS@}

create_project -force cgla_packaging [file join $here packaging] -part [lindex $argv 0]
add_files -norecurse [file join $here cgla.v]
set_property top cgla [current_fileset]
update_compile_order -fileset sources_1

# Vivado infers the AXI interfaces from the ports' names.
ipx::package_project -root_dir [file join $here ip] -vendor cgla -library cgla -taxonomy /UserIP \
    -import_files -force
set core [ipx::current_core]
foreach bus [concat s_axil $managers] {
    ipx::associate_bus_interfaces -busif $bus -clock clk $core
}
ipx::associate_bus_interfaces -clock clk -reset rst $core
set reset [ipx::get_bus_interfaces rst -of_objects $core]
set_property value ACTIVE_HIGH [ipx::add_bus_parameter POLARITY $reset]

ipx::update_checksums $core
ipx::check_integrity $core
ipx::save_core $core
close_project
