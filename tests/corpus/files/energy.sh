#!/bin/sh
# The first potential energy in the log of a GROMACS run, to the precision that all runs share.
awk '/Potential/ { getline; printf "%.2e\n", $3; exit }' md.log
