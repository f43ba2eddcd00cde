#!/usr/bin/env bash
# Written by `wheelfactory image`. Remove this line, and your edits are kept.
#
# Applies profiles/VARIABLE/VALUE.env for each VARIABLE that is set, then runs the command.
#   NAME=VALUE    sets NAME, unless it is set already
#   NAME+=DIR     adds DIR at the end of a search path
#   NAME^=GLOB    adds the folders that match at its front

_apply_profile() {
  local _line _name _operator _value _path
  while IFS= read -r _line || [[ $_line ]]; do
    _line=${_line#$'\xef\xbb\xbf'}
    [[ ${_line%$'\r'} =~ ^([A-Za-z_][A-Za-z0-9_]*)([+^]?=)(.*)$ ]] || continue
    _name=${BASH_REMATCH[1]} _value=${BASH_REMATCH[3]}
    _operator=${BASH_REMATCH[2]}
    [[ $_value =~ ^\"(.*)\"$ ]] && _value=${BASH_REMATCH[1]}
    case $_operator in
      =) [[ -v $_name ]] || export "$_name=$_value" ;;
      +=) [[ :${!_name}: == *:"$_value":* ]] || export "$_name=${!_name:+${!_name}:}$_value" ;;
      ^=)
        while IFS= read -r _path; do
          [[ :${!_name}: == *:"$_path":* ]] || export "$_name=$_path${!_name:+:${!_name}}"
        done < <(compgen -G "$_value")
        ;;
    esac
  done <"$1"
}

for _folder in "$(dirname "${BASH_SOURCE[0]}")"/profiles/*/; do
  _variable=$(basename "$_folder")
  [[ $_variable =~ ^[A-Za-z_][A-Za-z0-9_]*$ && ${!_variable} ]] || continue
  _choice=${!_variable}
  for _profile in "$_folder"* ""; do
    [[ ${_profile,,} == "${_folder,,}${_choice,,}.env" ]] && break
  done
  if [[ $_profile ]]; then
    _apply_profile "$_profile"
  else
    echo "$_variable=$_choice names no profile in $_folder, so it sets nothing" >&2
  fi
done
exec "$@"
