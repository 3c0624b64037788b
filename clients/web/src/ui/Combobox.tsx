import { useCombobox } from "downshift";
import { Check } from "lucide-react";
import { type ReactNode, useState } from "react";

export type Option = {
  id: string;
  label: string;
  icon?: ReactNode;
  /** Secondary text at the end of the row. */
  note?: string;
  /** A description below the label. */
  hint?: string;
  disabled?: boolean;
  selected?: boolean;
  onSelect: () => void;
};

const normalizeText = (text: string) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();

export const filterOptions = (options: Option[], searchText: string) =>
  options.filter((option) => normalizeText(option.label).includes(normalizeText(searchText)));

type Props = {
  label: string;
  options: Option[];
  onClose: () => void;
  /** If set, the caller filters `options`, for example on the server. */
  onSearch?: (searchText: string) => void;
};

/** A search input over a listbox, with keyboard navigation. */
export function Combobox({ label, options, onClose, onSearch }: Props) {
  const [searchText, setSearchText] = useState("");
  const items = onSearch ? options : filterOptions(options, searchText);
  const firstEnabledIndex = items.findIndex((option) => !option.disabled);
  const [activeIndex, setActiveIndex] = useState(-1);
  const combobox = useCombobox({
    items,
    isOpen: true,
    inputValue: searchText,
    selectedItem: null,
    highlightedIndex: items[activeIndex] ? activeIndex : firstEnabledIndex,
    itemToString: (option) => option?.label ?? "",
    isItemDisabled: (option) => option.disabled ?? false,
    stateReducer: (state, { type, changes }) =>
      type === useCombobox.stateChangeTypes.InputBlur ? state : changes,
    onHighlightedIndexChange: ({ highlightedIndex }) => setActiveIndex(highlightedIndex),
    onSelectedItemChange({ selectedItem }) {
      onClose();
      selectedItem?.onSelect();
    },
  });
  const ariaProps = { "aria-label": label, "aria-labelledby": undefined };
  const inputProps = combobox.getInputProps({
    ...ariaProps,
    onInput(event) {
      setSearchText(event.currentTarget.value);
      setActiveIndex(-1);
      onSearch?.(event.currentTarget.value);
    },
    onKeyDown(event) {
      if (event.key === "Escape") onClose();
    },
  });
  return (
    <div className="combobox">
      <input {...inputProps} placeholder={`${label}…`} data-focus />
      <ul {...combobox.getMenuProps(ariaProps)} hidden={!items.length}>
        {items.map((option, index) => (
          <li key={option.id} {...combobox.getItemProps({ item: option, index })}>
            {option.icon}
            <span className="option-text">
              {option.label}
              {option.hint && <small>{option.hint}</small>}
            </span>
            {option.note && <small>{option.note}</small>}
            {option.selected && <Check />}
          </li>
        ))}
      </ul>
      {!items.length && <p className="muted">Nothing matches.</p>}
    </div>
  );
}
